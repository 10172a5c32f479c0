"""What is wrong with a training or its data, and the cure."""
