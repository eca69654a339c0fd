"""Models with no predictions to score: autoencoders, contrastive and generative models."""
