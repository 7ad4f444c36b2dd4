"""Resumable stages that run in this process or as Slurm jobs."""
