"""From overrides to checked settings and a list of jobs. With sweep/, all that knows Hydra."""
