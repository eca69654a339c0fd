"""Models with a label at each pixel, voxel or token."""
