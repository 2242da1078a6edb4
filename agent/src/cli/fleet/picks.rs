//! Which nodes a fleet command is about: names, host lists and `-l`.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use kube::Client;
use nodekeeper_cluster::client::Error;
use nodekeeper_cluster::commands::read;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::model::command::{NODES_NAMED, Nodes};
use nodekeeper_core::model::host_list::HostList;
use nodekeeper_core::model::names::Name;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::text::first_few;

use crate::cli::terminal;

const BAD_REQUEST: u16 = 400;

// For a command that lists nodes. With neither argument it lists them all.
#[derive(clap::Args)]
pub struct Filter {
    /// Names, or host lists such as hpc-[001-032]
    #[arg(value_name = "NODE")]
    nodes: Vec<HostList>,
    /// Only the nodes with these labels, as for kubectl: pool=gpu,rack!=r7
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = parse_selector)]
    selector: Option<String>,
}

// For a command that acts on nodes, which must name some.
#[derive(clap::Args)]
#[command(mut_arg("nodes", |nodes| nodes.required_unless_present("selector")))]
pub struct Targets {
    #[command(flatten)]
    pub filter: Filter,
}

/// An unset variable in a script must not stand for every node.
fn parse_selector(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a selector cannot be empty") } else { Ok(text.to_owned()) }
}

/// The nodes that a listing shows.
pub struct Picked(Option<BTreeSet<String>>);

impl Picked {
    pub fn has(&self, node: &str) -> bool {
        self.0.as_ref().is_none_or(|nodes| nodes.contains(node))
    }

    /// For a view that plans nothing. What a node waits for depends on the nodes that this leaves out.
    pub fn narrow(&self, mut fleet: Fleet) -> Fleet {
        fleet.nodes.retain(|name, _| self.has(name));
        fleet.states.retain(|name, _| self.has(name));
        fleet
    }
}

impl Filter {
    /// Whether one node was named as such. JSON is then about that node, and otherwise a list.
    pub fn is_one_name(&self) -> bool {
        self.selector.is_none() && matches!(&*self.nodes, [list] if list.is_one_name)
    }

    /// The nodes that are both named and selected, each once, in the order given.
    pub async fn resolve(&self, client: &Client) -> anyhow::Result<Nodes> {
        let mut seen = BTreeSet::new();
        let named = self.nodes.iter().flat_map(|list| &list.names);
        let mut names: Vec<Name> = named.filter(|name| seen.insert(*name)).cloned().collect();
        if let Some(selector) = &self.selector {
            let selected = match read::selected(client, selector).await {
                Err(Error::Refused(status)) if status.code == BAD_REQUEST => {
                    bail!(CommandError::Usage(format!(
                        "`{selector}` is not a selector: {}",
                        status.message
                    )))
                }
                selected => selected.context("cannot list the nodes")?,
            };
            if self.nodes.is_empty() {
                names.extend(selected.into_iter().filter_map(|name| name.try_into().ok()));
            } else {
                names.retain(|name| selected.contains(&**name));
            }
            let named = if self.nodes.is_empty() { "" } else { " that is named" };
            ensure!(!names.is_empty(), "no node{named} matches `{selector}`");
        }
        Ok(Nodes(names))
    }

    /// Warns of each name that no node has, since a typo would look like a node with nothing to show.
    /// That is no error: a Node that was deleted may still have a slot or a hold.
    pub async fn pick(&self, client: &Client) -> anyhow::Result<Picked> {
        if !self.nodes.is_empty()
            && let Ok(known) = read::known(client).await
        {
            let named = self.nodes.iter().flat_map(|list| &list.names);
            let unknown: Vec<_> = named.filter(|name| !known.contains(&***name)).collect();
            if !unknown.is_empty() {
                let names = first_few(unknown.iter(), NODES_NAMED);
                terminal::note(&format!("warning: the cluster has no node named {names}"));
            }
        }
        self.pick_any_name(client).await
    }

    /// For a listing whose names need not be those of nodes.
    pub async fn pick_any_name(&self, client: &Client) -> anyhow::Result<Picked> {
        if self.nodes.is_empty() && self.selector.is_none() {
            return Ok(Picked(None));
        }
        Ok(Picked(Some(self.resolve(client).await?.iter().map(str::to_owned).collect())))
    }
}

impl Targets {
    pub async fn resolve(&self, client: &Client) -> anyhow::Result<Nodes> {
        self.filter.resolve(client).await
    }
}
