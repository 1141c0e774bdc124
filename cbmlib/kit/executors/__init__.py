"""Where runs are trained: local workers or Slurm."""
