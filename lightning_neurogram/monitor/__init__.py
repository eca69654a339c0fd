"""One run: its schedule, time budget and recorder. Knows no Trainer."""
