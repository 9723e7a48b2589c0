"""Dense correspondence between two keyframes, and the sampling offsets of the frames between them."""
