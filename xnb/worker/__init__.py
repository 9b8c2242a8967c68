"""All that runs in the target's Python, which may have nothing but torch, Triton and NumPy.

So it imports only those, the standard library and xnb's foundations, such as `xnb.model`.
"""
