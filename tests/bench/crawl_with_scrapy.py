"""Crawls the folder of the URL in its argument with Scrapy, and writes each page to pages.jsonl."""

import re
import sys
from collections.abc import Iterator

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor

START: str = sys.argv[1]
LINKS: LinkExtractor = LinkExtractor(allow="^" + re.escape(START.rsplit("/", 1)[0] + "/"))


class Folder(Spider):
    name = "folder"
    start_urls = [START]

    def parse(self, response: Response) -> Iterator[dict[str, str] | Request]:
        if isinstance(response, HtmlResponse):
            yield {"url": response.url, "body": response.text}
            # The start URL bypasses Scrapy's filter of duplicates, so it would be fetched twice.
            yield from (Request(link.url) for link in LINKS.extract_links(response) if link.url != START)


process = CrawlerProcess(
    {
        "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
        "FEEDS": {"pages.jsonl": {"format": "jsonlines", "overwrite": True}},
        "LOG_LEVEL": "ERROR",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }
)
process.crawl(Folder)
process.start()
