"""What a fit says about itself: statistics, standard errors, and the choice of its window."""
