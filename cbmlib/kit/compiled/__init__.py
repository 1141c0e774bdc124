"""The training step compiled and replayed, and the checks that it agrees with the eager one."""
