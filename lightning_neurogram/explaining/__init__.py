"""What single units, frames and utterances respond to."""
