"""Decides whether a recorded program's gradients are those of its cost.

In reading order:

- `examination` runs the program, and `training` finds its updates;
- `conditioning` chooses parameter values, and `points` runs a step at them, which `steps` reads;
- `optimizers` finds the gradient behind each update, and `costs` what it may be the gradient of;
- `agreement` compares the two, and `judging` chooses the points and the cost;
- `confirmation` tests the check itself before anything is called wrong.
"""
