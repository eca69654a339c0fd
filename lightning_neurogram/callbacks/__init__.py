"""When things happen in a Trainer, and on which rank."""
