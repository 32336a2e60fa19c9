"""Time modules, and gate on a baseline.

Example: xlatools bench einsum 'ij,jk->ik' 'f32[512,512]' 'f32[512,512]'
"""

MAIN_OPTIONS = "--sweep --device --against --runs --time --save"
