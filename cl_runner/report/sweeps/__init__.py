"""Tables and charts of any runs, by the problem that they solve."""
