"""What a browser would make of a report."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.text, self.links, self.pictures = "", [], {}
        self._in_code = False

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self._in_code = tag in ("script", "style")
        self.links += [values[name] for name in ("href", "src") if name in values]
        if values.get("src", "").startswith("data:image/jpeg"):
            content = io.BytesIO(base64.b64decode(values["src"].partition(",")[2]))
            self.pictures[values["alt"]] = np.asarray(Image.open(content), float)

    def handle_data(self, data):
        self.text += "" if self._in_code else data


def parse_page(path):
    page = Page()
    page.feed(path.read_text(encoding="utf-8"))
    return page
