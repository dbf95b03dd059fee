"""Published experiments, reproduced on the simulator."""
