"""`method=auto`: chooses the method and the number of clusters."""
