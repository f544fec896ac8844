"""The conda back end. conda-lock solves and py-rattler installs; both come with the `conda` extra."""
