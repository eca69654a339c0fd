"""A stored run as the JSON that the page asks for. `static/types.d.ts` describes the same shapes."""
