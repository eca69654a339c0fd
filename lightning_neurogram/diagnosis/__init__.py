"""What is wrong with a run, if anything: from the evidence of a snapshot to its findings."""
