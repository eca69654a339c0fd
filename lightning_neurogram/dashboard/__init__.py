"""The TensorBoard tab and the HTML report. Never imports torch."""
