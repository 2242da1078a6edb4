//! Checks the commands, examples and links in the docs.

use std::fs;
use std::path::{Path, PathBuf};

use rig::{Cluster, Machine, assert_mentions, repository};
use serde_json::json;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = files_under(&repository().join("docs")).into_iter();
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.chain([repository().join("README.md")]).map(read)
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, text): (_, String)| -> Vec<_> {
        let fenced = text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect()
    };
    pages().flat_map(of_page).collect()
}

/// With `--help` at its end a command's flags are parsed, and it does nothing.
#[test]
fn every_helm_and_kubectl_command_has_real_flags_and_files() {
    let Some(cluster) = Cluster::without_crds() else { return };
    let scripts = blocks("sh").join("").replace("\\\n", "");
    let mut checked = 0;
    for command in
        scripts.lines().filter_map(|line| line.split('#').next()).flat_map(|line| line.split('|'))
    {
        let words: Vec<_> = command.split_whitespace().take_while(|word| *word != "--").collect();
        let Some((program, arguments)) = words.split_first() else { continue };
        let asking = format!("{} --help", arguments.join(" "));
        let parsed = match *program {
            "helm" => cluster.helm(&asking, &json!({})),
            "kubectl" => cluster.kubectl(&asking, ""),
            _ => continue,
        };
        assert_eq!(parsed.code, Some(0), "{command}: {}", parsed.stderr);
        let is_ours =
            |word: &&&str| word.starts_with("packaging/") || word.starts_with("examples/");
        assert!(
            arguments.iter().filter(is_ours).all(|path| repository().join(path).exists()),
            "{command}"
        );
        checked += 1;
    }
    assert!(checked > 10);
}

#[test]
fn every_yaml_example_is_a_valid_object_package_or_config() {
    let Some(cluster) = Cluster::start() else { return };
    let (machine, examples) = (Machine::new(), blocks("yaml"));
    assert!(examples.len() > 10);
    for example in examples {
        let is_part_of_a_package =
            ["needed:", "interrupt:"].iter().any(|key| example.starts_with(key));
        let packages = if is_part_of_a_package {
            format!("- name: p\n  version: '1'\n  {}", example.replace('\n', "\n  "))
        } else {
            example.replace("REGISTRY", "registry.example")
        };
        if example.starts_with("apiVersion") {
            cluster.kubectl("create --dry-run=server -f input", &example).exited(0);
        } else if example.starts_with("spec:") {
            let head = "apiVersion: nodekeeper.dev/v1alpha1\nkind: Rollout\nmetadata: {name: r}";
            cluster
                .kubectl(
                    "create --dry-run=server -f input",
                    &format!("{head}\n{example}  packages: []"),
                )
                .exited(0);
        } else if example.starts_with("maxPerHour:") {
            // The files that it names are read only once all of it has been parsed.
            machine.write("example.yaml", example);
            let refused = machine.run("controller --kubeconfig=none --power-config=example.yaml");
            assert_mentions(&refused.exited(64).stderr, &["/secrets/", "No such file"]);
        } else if example.starts_with("access:") {
            fs::write(cluster.path("example.yaml"), example).unwrap();
            cluster.helm("template CHART --values=example.yaml", &json!({})).exited(0);
        } else if packages.starts_with("- name") {
            let head = "apiVersion: nodekeeper.dev/v1alpha1\nkind: Rollout\nmetadata: {name: r}\nspec:\n packages:";
            machine.write("example.yaml", format!("{head}\n {}", packages.replace('\n', "\n ")));
            machine.run("apply --dry-run -f example.yaml").exited(0);
        } else {
            machine.write("example.yaml", example);
            machine.run("config validate --config example.yaml").exited(0);
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'), "")
    };
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
