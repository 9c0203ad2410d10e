"""Fetches urls.txt with a Python scraping framework: `peers.py scrapy` or `peers.py crawlee`.

Each gets the limits that scrape has by default, where it has such a setting.
"""

import asyncio
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

CONCURRENCY: int = 64
PER_DOMAIN: int = 8
RETRIES: int = 6
TIMEOUT: int = 15


def fetch_with_scrapy(urls: list[str]) -> None:
    from scrapy import Spider
    from scrapy.crawler import CrawlerProcess

    settings = dict(
        CONCURRENT_REQUESTS=CONCURRENCY,
        CONCURRENT_REQUESTS_PER_DOMAIN=PER_DOMAIN,
        RETRY_TIMES=RETRIES,
        DOWNLOAD_TIMEOUT=TIMEOUT,
        LOG_ENABLED=False,
        TELNETCONSOLE_ENABLED=False,
        REMOTE_CONTROL_ENABLED=False,
    )
    process = CrawlerProcess(settings)
    process.crawl(Spider, name="list", start_urls=urls, parse=lambda _response: None)
    process.start()


async def fetch_with_crawlee(urls: list[str]) -> None:
    """Crawlee's throttling of domains that answer 429 is optional, and is turned on here."""
    import crawlee
    from crawlee import crawlers, request_loaders, storage_clients, storages

    async def discard(_context: crawlers.HttpCrawlingContext) -> None:
        pass

    crawlee.service_locator.set_storage_client(storage_clients.MemoryStorageClient())
    hosts = list({str(urlsplit(url).hostname) for url in urls})
    open_queue = storages.RequestQueue.open
    queue = request_loaders.ThrottlingRequestManager(await open_queue(), domains=hosts, request_manager_opener=open_queue)
    await crawlers.HttpCrawler(
        request_handler=discard,
        request_manager=queue,
        concurrency_settings=crawlee.ConcurrencySettings(desired_concurrency=CONCURRENCY, max_concurrency=CONCURRENCY),
        max_request_retries=RETRIES,
        navigation_timeout=timedelta(seconds=TIMEOUT),
    ).run(urls)


if __name__ == "__main__":
    listed: list[str] = Path("urls.txt").read_text().split()
    if sys.argv[1] == "scrapy":
        fetch_with_scrapy(listed)
    else:
        asyncio.run(fetch_with_crawlee(listed))
