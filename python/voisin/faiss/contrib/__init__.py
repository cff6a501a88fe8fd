"""Of FAISS's contributed modules, Voisin has `torch_utils`."""
