"""Turns arrays into pictures. It decides how things look; `views` decides what is shown.

A picture is a `Sheet`: a list of marks such as texts, boxes and maps (`sheet.py`). `Page` and `MapPage` lay marks out
from the top down, and `charts`, `heat_maps`, `inputs`, `scan` and `tiles` build whole pictures with them. `raster`
paints a sheet for TensorBoard. `vector` draws it with matplotlib, and uses `axes` for charts.
"""
