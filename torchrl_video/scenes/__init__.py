"""MuJoCo's states and their pictures. Importing these modules imports neither MuJoCo nor torch."""
