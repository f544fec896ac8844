"""An environment in the form in which it travels: files that name no folder, and the shell code that unpacks them."""
