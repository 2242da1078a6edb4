//! What surrounds every page: the head, the top bar, and the word on how current the data is.

use maud::{DOCTYPE, Markup, html};
use nodekeeper_cluster::clock;
use nodekeeper_core::text::brief;

use super::parts::text;
use crate::web::fleet::live::Live;

pub struct Page {
    pub(super) title: String,
    pub(super) body: Markup,
}

impl Page {
    pub fn missing(sentence: &str) -> Self {
        let body = html! {
            h1 { "Not found" }
            p { (text(sentence)) " " a href="/" { "See the whole fleet." } }
        };
        Self { title: "Not found".to_owned(), body }
    }

    /// The script keeps `#current` current, and owns `#unreachable`.
    pub fn in_frame(self, live: &Live) -> Markup {
        let heard = live.fleet().now;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (text(&self.title)) " · " (text(&live.cluster_name)) " · nodekeeper" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/page.css";
                    script src="/page.js" defer {}
                }
                body {
                    p #unreachable .banner role="alert" hidden {}
                    div #current .stale[live.outage.is_some()] {
                        header {
                            a .brand href="/" { "nodekeeper" }
                            span .cluster { (text(&live.cluster_name)) }
                            span .pulse { @if live.outage.is_some() { "Not live" } @else { "Live" } }
                        }
                        div #outage role="alert" {
                            @if let Some(outage) = &live.outage {
                                p .banner {
                                    strong { "Not live: " (text(outage)) "." }
                                    " This is the fleet as of " (heard) ", "
                                    (brief(clock::now().since(heard))) " ago. The page keeps trying."
                                }
                            }
                        }
                        main { (self.body) }
                    }
                }
            }
        }
    }
}
