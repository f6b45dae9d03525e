# Builds your own image for jobs, on top of a public one. docs/guide/your-own-image.md has the steps.

packer {
  required_plugins {
    tart = {
      source  = "github.com/cirruslabs/tart"
      version = ">= 1.12.0"
    }
  }
}

variable "base" {
  type        = string
  description = "The image to start from, such as ghcr.io/cirruslabs/macos-tahoe-xcode:26."
}

variable "name" {
  type        = string
  default     = "ci-xcode"
  description = "The local VM that is made. There must be none of this name yet."
}

variable "formulae" {
  type        = list(string)
  default     = ["xcbeautify"]
  description = "What to install with Homebrew."
}

# The public images all have this login. tartfleet turns SSH off before a job starts.
source "tart-cli" "xcode" {
  vm_base_name = var.base
  vm_name      = var.name
  headless     = true
  ssh_username = "admin"
  ssh_password = "admin"
  ssh_timeout  = "5m"
}

build {
  sources = ["source.tart-cli.xcode"]

  # Jobs run in a login shell, so this does too.
  provisioner "shell" {
    inline_shebang = "/bin/zsh -le"
    inline = concat(
      [for formula in var.formulae : "brew install ${formula}"],
      [
        # Add your own steps here. Every job can read the image, so put no secret in it.
        "sudo xcodebuild -runFirstLaunch",
        "brew cleanup --prune=all",
      ],
    )
  }

  # The build fails here if a step has broken something that tartfleet needs.
  provisioner "shell" {
    inline_shebang = "/bin/zsh -le"
    inline = [
      "pgrep -f tart-guest-agent",
      "perl -e 1",
      "sudo -n true",
      "xcodebuild -version",
    ]
  }
}
