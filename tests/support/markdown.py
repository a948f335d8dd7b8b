from xml.etree import ElementTree

from markdown_it import MarkdownIt


def rendered(text):
    """Render Markdown as a forge would, with tables, strikethrough and raw HTML."""
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return ElementTree.fromstring(f"<body>{html}</body>")
