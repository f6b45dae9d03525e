# The AMI of a node. It holds nothing of any cluster: the stack's user data does the joining.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type = string
}

variable "host_id" {
  description = "A free Dedicated Host to build on, outside any host resource group."
  type        = string
}

variable "subnet_id" {
  description = "In the host's zone, and within reach of this machine."
  type        = string
}

variable "instance_type" {
  description = "The host's."
  type        = string
  default     = "mac2-m2pro.metal"
}

variable "macos" {
  description = "The major version of AWS's macOS AMI to start from."
  type        = number
  default     = 26
}

variable "tarter" {
  description = "The path of a tarter built for aarch64-apple-darwin."
  type        = string
}

variable "images" {
  description = "Tart images to bake in, from registries that need no login."
  type        = list(string)
  default     = []
}

variable "volume_gib" {
  description = "Room for macOS and those images."
  type        = number
  default     = 300
}

source "amazon-ebs" "node" {
  ami_name      = "tartfleet-node-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  region        = var.region
  subnet_id     = var.subnet_id
  instance_type = var.instance_type
  ssh_username  = "ec2-user"
  ssh_timeout   = "1h"

  # Without this, the build's SSH port is open to everyone.
  temporary_security_group_source_public_ip = true

  placement {
    tenancy = "host"
    host_id = var.host_id
  }

  source_ami_filter {
    owners      = ["amazon"]
    most_recent = true
    filters = {
      name         = "amzn-ec2-macos-${var.macos}.*"
      architecture = "arm64_mac"
    }
  }

  launch_block_device_mappings {
    device_name           = "/dev/sda1"
    volume_type           = "gp3"
    volume_size           = var.volume_gib
    iops                  = 10000
    throughput            = 400
    delete_on_termination = true
  }

  # A Mac is slow to stop, and a big volume is slow to snapshot.
  aws_polling {
    delay_seconds = 60
    max_attempts  = 360
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    source      = var.tarter
    destination = "/tmp/tarter"
  }

  provisioner "shell" {
    env     = { IMAGES = join(" ", var.images) }
    scripts = ["${path.root}/programs.sh", "${path.root}/session.sh"]
  }
}
