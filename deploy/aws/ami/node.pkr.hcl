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
  description = "In the host's zone, with a way to the internet."
  type        = string
}

variable "connect" {
  description = "How to reach the builder. Session Manager works in any subnet, and needs instance_profile."
  type        = string
  default     = "public_ip"

  validation {
    condition     = contains(["public_ip", "private_ip", "session_manager"], var.connect)
    error_message = "Give public_ip, private_ip or session_manager."
  }
}

variable "private_networks" {
  description = "With connect=private_ip, the ranges that may reach the builder's SSH port."
  type        = list(string)
  default     = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]
}

variable "instance_profile" {
  description = "The name of the builder's instance profile, for Session Manager and ECR."
  type        = string
  default     = null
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
  description = "Tart images to bake in. The AMI is proved with the first."
  type        = list(string)
  default     = []
}

variable "trial_image" {
  description = "The image to prove the AMI with if none is baked in. It is deleted afterwards."
  type        = string
  default     = "ghcr.io/cirruslabs/macos-tahoe-base:latest"
}

variable "registry_login" {
  description = "For one private registry other than ECR. The AMI does not keep it."
  type        = object({ host = string, username = string, password = string })
  default     = { host = "", username = "", password = "" }
  sensitive   = true
}

variable "volume_gib" {
  description = "Room for macOS and those images."
  type        = number
  default     = 300
}

locals {
  trial_image = concat(var.images, [var.trial_image])[0]

  # With no host name, Tart would send the login to every registry.
  login = var.registry_login.host == "" ? {} : {
    TART_REGISTRY_HOSTNAME = var.registry_login.host
    TART_REGISTRY_USERNAME = var.registry_login.username
    TART_REGISTRY_PASSWORD = var.registry_login.password
  }
}

source "amazon-ebs" "node" {
  ami_name             = "tartfleet-node-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  region               = var.region
  subnet_id            = var.subnet_id
  instance_type        = var.instance_type
  iam_instance_profile = var.instance_profile
  ssh_username         = "ec2-user"
  ssh_interface        = var.connect
  ssh_timeout          = "1h"

  tags = {
    # The scaler swaps an AMI in only where the host's firmware boots this macOS.
    "tartfleet:macos" = var.macos
    # `tartfleet-scaler doctor` looks for this. A build that fails its proof makes no AMI.
    "tartfleet:verified" = local.trial_image
  }

  associate_public_ip_address = var.connect == "public_ip" ? true : null

  # With neither, the SSH port would be open to everyone. Session Manager opens no port.
  temporary_security_group_source_public_ip = var.connect == "public_ip"
  temporary_security_group_source_cidrs     = var.connect == "private_ip" ? var.private_networks : null

  # As on a node.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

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
    env     = merge(local.login, { IMAGES = join(" ", var.images) })
    scripts = ["${path.root}/programs.sh", "${path.root}/session.sh"]
  }

  # The automatic login and the Local Network settings take effect only at a boot.
  provisioner "shell" {
    inline            = ["sudo shutdown -r now"]
    expect_disconnect = true
    skip_clean        = true
    pause_after       = "3m"
  }

  provisioner "shell" {
    env                 = merge(local.login, { IMAGES = join(" ", var.images), TRIAL_IMAGE = local.trial_image })
    script              = "${path.root}/prove.sh"
    start_retry_timeout = "45m"
  }

  # The build's own key, and the ECR helper's copy of the builder's login.
  provisioner "shell" {
    inline = ["rm -rf ~/.ssh/authorized_keys ~/.ecr"]
  }
}
