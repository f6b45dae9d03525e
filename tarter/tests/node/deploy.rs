//! The commands that set a Mac up, as the guides and `deploy/aws` give them.

use crate::rig::assert_says;

#[test]
fn every_brew_install_names_softnet_too() {
    for text in [
        include_str!("../../../docs/guide/one-mac.md"),
        include_str!("../../../docs/guide/several-macs.md"),
        include_str!("../../../deploy/aws/ami/programs.sh"),
    ] {
        let command = text.lines().find(|line| line.starts_with("brew install")).unwrap();
        assert_says(command, "openai/tools/softnet openai/tools/tart");
    }
}
