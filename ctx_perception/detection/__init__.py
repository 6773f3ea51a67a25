"""Objects and the masks of their visible parts."""
