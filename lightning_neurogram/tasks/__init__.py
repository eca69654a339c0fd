"""For each kind of model: what its predictions, groups, saliency target and score are."""
