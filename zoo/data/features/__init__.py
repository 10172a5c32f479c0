"""What is fitted to training rows: the transforms of the inputs, the target, and the splits."""
