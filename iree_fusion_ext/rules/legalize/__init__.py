"""Changes that correctness needs. No script or flag turns them off."""
