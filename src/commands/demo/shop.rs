//! The demo's tea shop: a paginated catalogue that limits its request rate and fails in the ways that real sites do.

use std::collections::HashSet;
use std::time::Instant;

use http::StatusCode;
use serde_json::json;

pub const DESCRIPTION: &str = "It lists 60 teas on 6 pages, has categories and reviews, and allows 15 requests a second.\n\
                               Some pages fail once, three are broken, and two are missing.";

const RATE: f64 = 15.0;
const BURST: f64 = 10.0;

/// Each tea's name, origin and category. The shop sells each in every style, and has one page for each style.
const TEAS: [(&str, &str, &str); 10] = [
    ("Sencha", "Japan", "Green"),
    ("Assam", "India", "Black"),
    ("Longjing", "China", "Green"),
    ("Uva", "Sri Lanka", "Black"),
    ("Dong Ding", "Taiwan", "Oolong"),
    ("Darjeeling", "India", "Black"),
    ("Keemun", "China", "Black"),
    ("Ilam", "Nepal", "Black"),
    ("Kericho", "Kenya", "Black"),
    ("Hojicha", "Japan", "Green"),
];
const STYLES: [&str; 6] = ["Classic", "Spring", "Autumn", "Organic", "Reserve", "Smoked"];
const CATEGORIES: [&str; 3] = ["Black", "Green", "Oolong"];
const PRODUCTS: usize = STYLES.len() * TEAS.len();
/// What a review says, by its number of stars.
const VERDICTS: [&str; 5] = ["Bitter.", "A little flat.", "Good for every day.", "Smooth and sweet.", "The best yet."];

const FEED: &str = r#"<style>.product { height: 150px }</style>
<div id="app"></div>
<script>
let next = "/api/teas?page=1";
const app = document.getElementById("app");
const observer = new IntersectionObserver((seen) => seen[0].isIntersecting && load());
async function load() {
  observer.disconnect();
  const page = await (await fetch(next)).json();
  for (const tea of page.teas) {
    app.insertAdjacentHTML("beforeend", `<div class="product"><h3>${tea.name}</h3><span class="price">${tea.price}</span></div>`);
  }
  next = page.next;
  if (next) observer.observe(app.lastElementChild);
}
load();
</script>"#;

/// The products whose pages answer 500 until `/repair` is requested.
const BROKEN: [usize; 3] = [17, 33, 52];
const MISSING: [usize; 2] = [26, 48];

pub struct Shop {
    /// The rate limit is a token bucket. These are the tokens that were left at the last request.
    tokens: f64,
    last_request: Instant,
    failed_once: HashSet<Page>,
    is_repaired: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Page {
    /// Both are numbered from 1.
    Catalogue(usize),
    Product(usize),
    Categories,
    Category(&'static str),
    /// Those of one product.
    Reviews(usize),
    /// It is empty until its script runs, and gets the catalogue's pages from the API as it is scrolled.
    Feed,
    Api(usize),
    Repair,
}

impl Page {
    fn at(path: &str) -> Option<Self> {
        let number = |prefix, last| path.strip_prefix(prefix)?.parse().ok().filter(|it| (1..=last).contains(it));
        match path {
            "/" | "/tea" => Some(Self::Catalogue(1)),
            "/feed" => Some(Self::Feed),
            "/repair" => Some(Self::Repair),
            "/categories" => Some(Self::Categories),
            _ if let Some(name) = path.strip_prefix("/categories/") => {
                CATEGORIES.into_iter().find(|category| *category == name).map(Self::Category)
            }
            _ => (number("/tea?page=", STYLES.len()).map(Self::Catalogue))
                .or(number("/tea/", PRODUCTS).map(Self::Product))
                .or(number("/reviews/", PRODUCTS).map(Self::Reviews))
                .or(number("/api/teas?page=", STYLES.len()).map(Self::Api)),
        }
    }

    fn fails_once(self) -> bool {
        matches!(self, Self::Catalogue(number) | Self::Product(number) | Self::Api(number) if number % 9 == 4)
    }
}

impl Shop {
    pub fn new(now: Instant) -> Self {
        Self { tokens: BURST, last_request: now, failed_once: HashSet::new(), is_repaired: false }
    }

    /// The status and the HTML or JSON for a request.
    pub fn respond(&mut self, path: &str, now: Instant) -> (StatusCode, String) {
        match self.content(path, now) {
            Ok(json) if json.starts_with('{') => (StatusCode::OK, json),
            Ok(content) => (StatusCode::OK, format!("<!doctype html>\n<title>Tea shop</title>\n{content}\n")),
            Err(status) => (status, format!("<!doctype html>\n<h1>{status}</h1>\n")),
        }
    }

    fn content(&mut self, path: &str, now: Instant) -> Result<String, StatusCode> {
        self.take_token(now)?;
        match Page::at(path).ok_or(StatusCode::NOT_FOUND)? {
            page if page.fails_once() && self.failed_once.insert(page) => Err(StatusCode::SERVICE_UNAVAILABLE),
            Page::Product(id) if MISSING.contains(&id) => Err(StatusCode::NOT_FOUND),
            Page::Product(id) if BROKEN.contains(&id) && !self.is_repaired => Err(StatusCode::INTERNAL_SERVER_ERROR),
            Page::Product(id) => Ok(Product::new(id).page()),
            Page::Catalogue(number) => Ok(catalogue_page(number)),
            Page::Categories => Ok(categories_page()),
            Page::Category(name) => Ok(category_page(name)),
            Page::Reviews(id) => Ok(Product::new(id).reviews_page()),
            Page::Feed => Ok(FEED.into()),
            Page::Api(number) => Ok(api_page(number)),
            Page::Repair => {
                self.is_repaired = true;
                Ok("<h1>Repaired</h1>".into())
            }
        }
    }

    fn take_token(&mut self, now: Instant) -> Result<(), StatusCode> {
        self.tokens = (self.tokens + (now - self.last_request).as_secs_f64() * RATE).min(BURST);
        self.last_request = now;
        if self.tokens < 1.0 {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        self.tokens -= 1.0;
        Ok(())
    }
}

fn catalogue_page(number: usize) -> String {
    let products: String =
        (1..=TEAS.len()).map(|place| Product::new((number - 1) * TEAS.len() + place).card()).collect();
    let next = (number < STYLES.len()).then(|| format!("<a class=\"next\" href=\"/tea?page={}\">Next</a>", number + 1));
    format!("<h1>Teas, page {number}</h1>\n{products}{}", next.unwrap_or_default())
}

fn api_page(number: usize) -> String {
    let products = (1..=TEAS.len()).map(|place| Product::new((number - 1) * TEAS.len() + place));
    let teas = Vec::from_iter(products.map(|it| json!({"name": it.name, "price": it.price, "origin": it.origin})));
    json!({"teas": teas, "next": (number < STYLES.len()).then(|| format!("/api/teas?page={}", number + 1))}).to_string()
}

fn categories_page() -> String {
    let links = CATEGORIES.map(|name| format!("<a href=\"/categories/{name}\">{name}</a>\n"));
    format!("<h1>Categories</h1>\n<nav>\n{}</nav>", links.concat())
}

fn category_page(name: &str) -> String {
    let products = (1..=PRODUCTS).map(Product::new).filter(|product| product.category == name);
    format!("<h1>{name} teas</h1>\n{}", String::from_iter(products.map(|product| product.card())))
}

struct Product {
    id: usize,
    name: String,
    origin: &'static str,
    category: &'static str,
    price: String,
}

impl Product {
    fn new(id: usize) -> Self {
        let (tea, origin, category) = TEAS[(id - 1) % TEAS.len()];
        let style = STYLES[(id - 1) / TEAS.len()];
        let price = format!("{}.{}0", 3 + id * 7 % 6, id * 3 % 10);
        Self { id, name: format!("{style} {tea}"), origin, category, price }
    }

    fn card(&self) -> String {
        let Self { id, name, price, .. } = self;
        let sale = if id % 4 == 2 { " <span class=\"sale\">Sale</span>" } else { "" };
        let link = format!("<a href=\"/tea/{id}\">{name}</a>");
        let reviews = format!("<a class=\"reviews\" href=\"/reviews/{id}\">Reviews</a>");
        format!("<div class=\"product\"><h3>{link}</h3> <span class=\"price\">{price}</span>{sale} {reviews}</div>\n")
    }

    /// Each product has one to three reviews.
    fn reviews_page(&self) -> String {
        let review = |number: usize| {
            let stars = 5 - (self.id * 7 + number * 3) % 11 % 5;
            let day = (self.id + number * 9) % 28 + 1;
            let verdict = VERDICTS[stars - 1];
            format!("<div class=\"review\"><b>{stars} stars</b> <time>{day} March 2026</time> <p>{verdict}</p></div>\n")
        };
        format!("<h1>Reviews of {}</h1>\n{}", self.name, String::from_iter((0..=self.id % 3).map(review)))
    }

    fn page(&self) -> String {
        let Self { name, origin, price, .. } = self;
        format!("<h1>{name}</h1>\n<p class=\"price\">{price}</p>\n<p>From <span class=\"origin\">{origin}</span></p>")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn requests_beyond_the_burst_are_refused_until_time_has_passed() {
        let start = Instant::now();
        let mut shop = Shop::new(start);
        let statuses: Vec<u16> = (0..11).map(|_| shop.respond("/tea/1", start).0.as_u16()).collect();
        assert_eq!(statuses, [[200; 10].as_slice(), &[429]].concat());
        assert_eq!(shop.respond("/tea/0", start + Duration::from_millis(100)).0, 404);
    }
}
