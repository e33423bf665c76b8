"""How the model is fitted: the device's side, the server's side, the loop and the search."""
