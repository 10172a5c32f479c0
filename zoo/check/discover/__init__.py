"""Finds the subjects in a program: each model that it trains with hand-written gradients.

In reading order:

- `examination` runs the program, and judges each subject that it finds;
- `training` finds the updates in the first run;
- `steps` reads one step of a training from any later run;
- `optimizers` follows each update back to its gradient;
- `stalled` finds training whose updates are all zero;
- `unused` pairs gradients with parameters by name, if the program never updates them.
"""
