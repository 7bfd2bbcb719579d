"""The Python half of the transforms and of state capture. The extension imports it by name.

`wrapping`, `branches` and `module_copies` serve every transform. The other files find what a
function can reach and what it changed there, and run only while it is traced.
"""
