"""Pre-training as a masked autoencoder, scored by a linear probe and by nearest neighbours."""
