"""What every part needs: atomic files, ranges of settings, and streams of random numbers."""
