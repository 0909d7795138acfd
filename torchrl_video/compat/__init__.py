"""All that is private to TorchRL, tensordict, torch and Gymnasium, or differs between releases.

Importing these modules imports none of those, and nothing in them is patched.
"""
