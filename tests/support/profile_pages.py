"""Reads the text of a profile's page."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.by_id, self.text, self._id = set(), [], {}, "", None
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes["href"]] if tag == "a" else []
        self._id = None if tag in ("article", "footer") else attributes.get("id", self._id)

    def handle_data(self, text):
        self.text += text
        self.by_id[self._id] = self.by_id.get(self._id, "") + text

    def line(self, number, file=0):
        """Return all that the listing says of a line."""
        return " ".join(self.by_id[f"f{file}-{number}"].split())
