"""Running a study in worker processes or on MPI ranks."""
