"""The Neurogram tab of TensorBoard, and the HTML report. Nothing here imports torch.

Both show the page in `static/`, which asks for JSON by route. `routes.py` answers with the functions in `payloads/`.
`plugin.py` serves the answers over HTTP, and `report.py` embeds all of them in one file.
"""
