"""What the race, the gate and the report share: results, history, the machine, calibration and the timing loop."""
