AWSTemplateFormatVersion: "2010-09-09"
Description: One tartfleet node group of EC2 Macs, and optionally a queue for GitHub's webhooks.

Parameters:
  Controllers:
    Description: Every controller's address as nodes reach it, HOST or HOST:PORT, separated by commas.
    Type: String
    AllowedPattern: '[\w.:,\[\]-]+'
    ConstraintDescription: must be addresses separated by commas, with no spaces
  CaPin:
    Description: What `tartfleet token ca` prints. It is no secret.
    Type: String
    AllowedPattern: 'tartfleet-ca_[\w-]+'
    ConstraintDescription: must be the line that `tartfleet token ca` prints, and not a join token
  Ami:
    Description: Built by the recipe in ami/. Changing it starts a rollout.
    Type: AWS::EC2::Image::Id
  InstanceType:
    Description: An Apple silicon type that the subnet's zone offers.
    Type: String
    Default: mac2-m2pro.metal
    AllowedPattern: 'mac(2|2?-[a-z0-9]+)\.metal'
    ConstraintDescription: must be an Apple silicon Mac, as Tart does not run on mac1.metal
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnet:
    Description: It must reach the controllers, GitHub and your registry, and S3 to share build caches.
    Type: AWS::EC2::Subnet::Id
  MaxInstances:
    Description: At least the group's max_hosts.
    Type: Number
    Default: 10
    MinValue: 1
  VolumeGiB:
    Description: At least the size of the AMI's volume. Build caches may take a third of it.
    Type: Number
    Default: 500
    MinValue: 100
  VolumeInitializationRate:
    Description: >-
      MiB/s at which the AMI is copied to a new volume, for a fee. 0 leaves it to chance.
      EBS has a quota of 5,000 MiB/s at once in a region, which is 16 launches at 300.
    Type: Number
    Default: 300
    AllowedValues: [0, 100, 150, 200, 250, 300]
  AutoAllocate:
    Description: Whether AWS buys hosts as it launches instances, with no cap, in place of the scaler.
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
  Webhooks:
    Description: Whether to make the gateway and the queue. Scale sets need neither.
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
  ScalerRole:
    Description: The name of the role that tartfleet-scaler runs as. It is given ScalerPolicy.
    Type: String
    Default: ""
    AllowedPattern: '[\w+=,.@-]*'
    ConstraintDescription: must be a role's name, and not its ARN
  ControllerRole:
    Description: The name of the controllers' role. With Webhooks, it is given ControllerPolicy.
    Type: String
    Default: ""
    AllowedPattern: '[\w+=,.@-]*'
    ConstraintDescription: must be a role's name, and not its ARN
  ControllerSecurityGroup:
    Description: The controllers' security group. It is given a rule that admits these nodes.
    Type: String
    Default: ""
    AllowedPattern: '(sg-[0-9a-f]+)?'
    ConstraintDescription: must be a security group's id
  ControllerPort:
    Description: The port that this rule opens.
    Type: Number
    Default: 7460
    MinValue: 1
    MaxValue: 65535
  KmsKeyId:
    Description: >-
      The key for the nodes' volumes, in place of the account's default one. Auto Scaling must be
      allowed to use it, as it is with alias/aws/ebs and with the key that key.yaml makes.
    Type: String
    Default: ""
    AllowedPattern: '[\w:/-]*'
    ConstraintDescription: must be a key's ARN, id or alias
  EcrRepositories:
    Description: The ARNs of the ECR repositories that nodes may pull from, separated by commas.
    Type: String
    Default: ""
    AllowedPattern: '(arn:[a-z-]+:ecr:[a-z0-9-]+:\d{12}:repository/[\w./*-]+(,(?=arn)|$))*'
    ConstraintDescription: must be repositories' ARNs, separated by commas, with no spaces
  TarterFlags:
    Description: More flags for `tarter install`, as in --allow-host-port 3128. They are no secret.
    Type: String
    Default: ""
    AllowedPattern: '[\w =:,./-]*'
    ConstraintDescription: must have only letters, digits, spaces and _=:,./-
  InstanceStore:
    Description: Whether Tart keeps its images and VMs on the local disk that M4 and M4 Pro Macs have.
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
  SessionManager:
    Description: Whether those who may use Session Manager in this account can get a shell on a node.
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]

Rules:
  OnlySomeTypesHaveAnInstanceStore:
    RuleCondition: !Equals [!Ref InstanceStore, "true"]
    Assertions:
      - Assert: !Contains [[mac-m4.metal, mac-m4pro.metal], !Ref InstanceType]
        AssertDescription: InstanceStore needs mac-m4.metal or mac-m4pro.metal

Conditions:
  AwsBuysHosts: !Equals [!Ref AutoAllocate, "true"]
  HasWebhooks: !Equals [!Ref Webhooks, "true"]
  LoadsLazily: !Equals [!Ref VolumeInitializationRate, "0"]
  HasScalerRole: !Not [!Equals [!Ref ScalerRole, ""]]
  HasControllerRole: !Not [!Equals [!Ref ControllerRole, ""]]
  HasControllerSecurityGroup: !Not [!Equals [!Ref ControllerSecurityGroup, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyId, ""]]
  HasEcr: !Not [!Equals [!Ref EcrRepositories, ""]]
  HasSessionManager: !Equals [!Ref SessionManager, "true"]

Resources:
  # The node group

  HostGroup:
    Type: AWS::ResourceGroups::Group
    Properties:
      Name: !Ref AWS::StackName
      Configuration:
        - Type: AWS::EC2::HostManagement
          Parameters:
            - {Name: instance-launch-option, Values: [LICENSE_CONFIGURATION_NOT_REQUIRED]}
            - {Name: auto-allocate-host, Values: [!Ref AutoAllocate]}
            - {Name: auto-release-host, Values: ["false"]}
            - {Name: auto-host-recovery, Values: ["false"]}
        - Type: AWS::ResourceGroups::Generic
          Parameters:
            - {Name: allowed-resource-types, Values: ["AWS::EC2::Host"]}
            - {Name: deletion-protection, Values: [UNLESS_EMPTY]}

  # It outlasts the instances, whose volumes go with them.
  FirstBootLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /tartfleet/${AWS::StackName}/first-boot
      RetentionInDays: 30

  # Only EC2 may assume it, as anyone else could pose as any instance. Untrusted jobs run beside its
  # keys, so it can change nothing but the first-boot logs, and can read no secret.
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-node
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      Policies:
        - PolicyName: node
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: WriteTheFirstBootLog
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt FirstBootLogs.Arn
              - !If
                - HasEcr
                - {Sid: LogInToEcr, Effect: Allow, Action: "ecr:GetAuthorizationToken", Resource: "*"}
                - !Ref AWS::NoValue
              - !If
                - HasEcr
                - Sid: PullImages
                  Effect: Allow
                  Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                  Resource: !Split [",", !Ref EcrRepositories]
                - !Ref AWS::NoValue
              # Not AmazonSSMManagedInstanceCore, which can also read all of Parameter Store.
              - !If
                - HasSessionManager
                - Sid: ServeSessions
                  Effect: Allow
                  Action:
                    - ssm:UpdateInstanceInformation
                    - ssmmessages:CreateControlChannel
                    - ssmmessages:CreateDataChannel
                    - ssmmessages:OpenControlChannel
                    - ssmmessages:OpenDataChannel
                  Resource: "*"
                - !Ref AWS::NoValue

  # Named like its role, which is how the scaler learns the role.
  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Ref NodeRole
      Roles: [!Ref NodeRole]

  NodeSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: tartfleet nodes only dial out
      VpcId: !Ref Vpc

  NodesReachTheControllers:
    Type: AWS::EC2::SecurityGroupIngress
    Condition: HasControllerSecurityGroup
    Properties:
      Description: !Sub The nodes of ${AWS::StackName}
      GroupId: !Ref ControllerSecurityGroup
      SourceSecurityGroupId: !Ref NodeSecurityGroup
      IpProtocol: tcp
      FromPort: !Ref ControllerPort
      ToPort: !Ref ControllerPort

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Ref AWS::StackName
      LaunchTemplateData:
        ImageId: !Ref Ami
        InstanceType: !Ref InstanceType
        Placement: {Tenancy: host, HostResourceGroupArn: !GetAtt HostGroup.Arn}
        IamInstanceProfile: {Arn: !GetAtt NodeProfile.Arn}
        SecurityGroupIds: [!Ref NodeSecurityGroup]
        # A guest is a second hop, and must not get the role's keys.
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs:
              VolumeType: gp3
              VolumeSize: !Ref VolumeGiB
              VolumeInitializationRate:
                !If [LoadsLazily, !Ref AWS::NoValue, !Ref VolumeInitializationRate]
              Iops: 10000
              Throughput: 400
              Encrypted: true
              KmsKeyId: !If [HasKey, !Ref KmsKeyId, !Ref AWS::NoValue]
              DeleteOnTermination: true
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            # This runs again after a swap of the root volume, and at the next boot if it failed.
            log=/var/log/tartfleet-first-boot.log
            store=/Volumes/ephemeral0
            # ec2-macos-init keeps this script in a folder that is named after the instance.
            instance=$(basename "$(dirname "$0")")

            # Tart does not work as root.
            as_user() { sudo -H -u ec2-user "$@"; }
            tarter() { as_user /usr/local/bin/tarter "$@"; }

            step() {
              step=$1
              echo "$(date -u +%FT%TZ) Step: $step"
            }

            # within MINUTES CONDITION COMPLAINT
            within() {
              for ((waited = 0; waited <= $1 * 60; waited += 5)); do
                if "$2" >/dev/null 2>&1; then return; fi
                sleep 5
              done
              echo "After $1 minutes, $3"
              return 1
            }
            has_logged_in() { launchctl print "gui/$(id -u ec2-user)"; }
            has_store() { mount | grep " on $store "; }

            boot() {
              # Not -u, under which the bash of macOS refuses an empty "$@".
              set -eo pipefail
              step start
              trap 'echo "The first boot failed at the step: $step"' EXIT
              cd /Users/ec2-user

              step "join the cluster"
              tarter join --controller '${Controllers}' --ec2 '${CaPin}'

              repositories='${EcrRepositories}'
              if [ -n "$repositories" ]; then
                step "set up the ECR login"
                command -v docker-credential-ecr-login || { echo "This AMI has no ECR helper. Build it again."; exit 1; }
                as_user mkdir -p .docker
                config=$(cat .docker/config.json 2>/dev/null || echo '{}')
                jq --arg arns "$repositories" 'reduce ($arns / "," | .[] / ":") as $arn (.;
                  .credHelpers["\($arn[4]).dkr.ecr.\($arn[3]).${AWS::URLSuffix}"] = "ecr-login")' <<<"$config" |
                  as_user tee .docker/config.json
              fi

              has_instance_store='${InstanceStore}'
              if [ "$has_instance_store" = true ]; then
                step "prepare the instance store"
                within 5 has_store "macOS has not mounted the instance store at $store."
                diskutil enableOwnership "$store"
                # The store outlasts a root volume, and tarter deletes only images that its own records name.
                if [ ! -e .tart-home-is-prepared ]; then rm -rf "$store/tart"; fi
                as_user touch .tart-home-is-prepared
                mkdir -p "$store/tart"
                chown ec2-user "$store/tart"
                set -- --tart-home "$store/tart"
              elif [ -d .tart/cache ]; then
                # A block comes from the snapshot when it is first read. No job should wait for that.
                step "read the AMI's images"
                find .tart/cache -type f -exec cat {} + >/dev/null
              fi

              step "wait for the automatic login"
              within 15 has_logged_in "ec2-user has not logged in, so this Mac cannot run VMs. Look at its screen: \
            Setup Assistant may be waiting, or the AMI's password may have changed."

              step "install tarter"
              tarter install --yes "$@" ${TarterFlags}

              step "show tarter's first minute"
              sleep 60
              tail -n 50 .tartfleet/tarter.log || true
              trap - EXIT
              echo "The first boot is done."
            }

            stream() {
              aws logs "$@" --region '${AWS::Region}' --log-group-name '${FirstBootLogs}' \
                --log-stream-name "$instance" --cli-connect-timeout 10 >/dev/null
            }

            # Sends the log's new lines. Those that it cannot send wait for the next try.
            send() {
              lines=$(wc -l <"$log")
              while ((sent < lines)); do
                if ((sent == 0)); then stream create-log-stream; fi
                last=$((sent + 25 < lines ? sent + 25 : lines))
                events=$(sed -n "$((sent + 1)),$last p" "$log" |
                  jq -Rn '[inputs | {timestamp: (now * 1000 | floor), message: (if . == "" then " " else .[:1000] end)}]')
                stream put-log-events --log-events "$events" || return
                sent=$last
              done
            }

            sent=0
            touch "$log"
            boot >>"$log" 2>&1 &
            booting=$!
            while kill -0 "$booting" 2>/dev/null; do
              send
              sleep 10
            done
            send || { sleep 60 && send; }
            wait "$booting"

  # With no DesiredCapacity and no UpdatePolicy, an update leaves the instances to the scaler.
  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      AutoScalingGroupName: !Ref AWS::StackName
      LaunchTemplate:
        LaunchTemplateId: !Ref LaunchTemplate
        Version: !GetAtt LaunchTemplate.LatestVersionNumber
      # One zone, so that there is never anything to rebalance.
      VPCZoneIdentifier: [!Ref Subnet]
      MinSize: "0"
      MaxSize: !Ref MaxInstances
      NewInstancesProtectedFromScaleIn: true
      HealthCheckGracePeriod: 3600
      # Health checks ignore protection. The scaler holds this hook until the node's jobs end.
      LifecycleHookSpecificationList:
        - LifecycleHookName: tartfleet
          LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
          HeartbeatTimeout: 7200
          DefaultResult: CONTINUE
      Tags:
        - {Key: Name, Value: !Ref AWS::StackName, PropagateAtLaunch: true}

  # Hosts outlast the stack, and without this policy the scaler could not release them.
  ScalerPolicy:
    Type: AWS::IAM::ManagedPolicy
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: Lets tartfleet-scaler size one node group
      Roles: !If [HasScalerRole, [!Ref ScalerRole], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Look
            Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeLifecycleHooks
              - autoscaling:DescribeScalingActivities
              - ec2:DescribeHosts
              - ec2:DescribeImages
              - ec2:DescribeInstances
              - ec2:DescribeInstanceStatus
              - ec2:DescribeInstanceTypes
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeMacHosts
              - ec2:DescribeReplaceRootVolumeTasks
              # ListGroupResources asks for these three.
              - cloudformation:DescribeStacks
              - cloudformation:ListStackResources
              - tag:GetResources
            Resource: "*"
            Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
          - Sid: Scale
            Effect: Allow
            Action:
              - autoscaling:CompleteLifecycleAction
              - autoscaling:EnterStandby
              - autoscaling:ExitStandby
              - autoscaling:RecordLifecycleActionHeartbeat
              - autoscaling:SetDesiredCapacity
              - autoscaling:SetInstanceProtection
              - autoscaling:TerminateInstanceInAutoScalingGroup
            Resource: !GetAtt Group.AutoScalingGroupARN
          - Sid: GroupHosts
            Effect: Allow
            Action:
              - resource-groups:GetGroupConfiguration
              - resource-groups:GroupResources
              - resource-groups:ListGroupResources
              - resource-groups:UngroupResources
            Resource: !GetAtt HostGroup.Arn
          - Sid: BuyHosts
            Effect: Allow
            Action: ec2:AllocateHosts
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:dedicated-host/*
            Condition: {StringEquals: {"aws:RequestTag/tartfleet:group": !Ref Group}}
          - Sid: TagHostsAsTheyAreBought
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:dedicated-host/*
            Condition: {StringEquals: {"ec2:CreateAction": AllocateHosts}}
          - Sid: ReleaseHosts
            Effect: Allow
            Action: ec2:ReleaseHosts
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:dedicated-host/*
            # The hosts that AWS buys bear no tag of ours.
            Condition: !If
              - AwsBuysHosts
              - {StringEqualsIfExists: {"aws:ResourceTag/tartfleet:group": !Ref Group}}
              - {StringEquals: {"aws:ResourceTag/tartfleet:group": !Ref Group}}
          - Sid: SwapRootVolumes
            Effect: Allow
            Action: ec2:CreateReplaceRootVolumeTask
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition: {StringEquals: {"aws:ResourceTag/aws:autoscaling:groupName": !Ref Group}}
          # Without an instance, which only the statement above gives, these allow nothing.
          - Sid: WhatASwapUses
            Effect: Allow
            Action: ec2:CreateReplaceRootVolumeTask
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:replace-root-volume-task/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          # Any key, as it may be the account's default one or the AMI's, but only through EC2.
          - Sid: EncryptTheNewVolume
            Effect: Allow
            Action:
              - kms:CreateGrant
              - kms:Decrypt
              - kms:GenerateDataKeyWithoutPlaintext
              - kms:ReEncryptFrom
              - kms:ReEncryptTo
            Resource: "*"
            Condition: {StringEquals: {"kms:ViaService": !Sub "ec2.${AWS::Region}.amazonaws.com"}}
          # The rest is for `tartfleet-scaler doctor`.
          - Sid: Examine
            Effect: Allow
            Action:
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeNetworkAcls
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSnapshots
              - ec2:DescribeSubnets
              - ec2:GetEbsDefaultKmsKeyId
              - ec2:GetEbsEncryptionByDefault
              - kms:DescribeKey
              - kms:GetKeyPolicy
              - kms:ListGrants
              - servicequotas:GetServiceQuota
            Resource: "*"
            Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}

  DoctorPolicy:
    Type: AWS::IAM::Policy
    Condition: HasScalerRole
    Properties:
      PolicyName: !Sub ${AWS::StackName}-${AWS::Region}-doctor
      Roles: [!Ref ScalerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ExamineItsOwnRole
            Effect: Allow
            Action: ["iam:GetRole", "iam:SimulatePrincipalPolicy"]
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${ScalerRole}
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*/${ScalerRole}

  # Webhooks

  Queue:
    Type: AWS::SQS::Queue
    Condition: HasWebhooks
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MaximumMessageSize: 1048576
      # GitHub gives up on a queued job after a day.
      MessageRetentionPeriod: 86400
      SqsManagedSseEnabled: true
      # A message that cannot be taken comes back every 20 s, so this is about half an hour.
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 100}

  DeadLetters:
    Type: AWS::SQS::Queue
    Condition: HasWebhooks
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MaximumMessageSize: 1048576
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Gateway:
    Type: AWS::ApiGatewayV2::Api
    Condition: HasWebhooks
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  GatewayRole:
    Type: AWS::IAM::Role
    Condition: HasWebhooks
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: apigateway.amazonaws.com}}
      Policies:
        - PolicyName: enqueue
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "sqs:SendMessage", Resource: !GetAtt Queue.Arn}

  Enqueue:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasWebhooks
    Properties:
      ApiId: !Ref Gateway
      CredentialsArn: !GetAtt GatewayRole.Arn
      IntegrationType: AWS_PROXY
      IntegrationSubtype: SQS-SendMessage
      PayloadFormatVersion: "1.0"
      RequestParameters:
        QueueUrl: !Ref Queue
        # Untouched, as GitHub's signature covers these exact bytes. The controller checks it.
        MessageBody: $request.body
        MessageAttributes: >-
          {"signature": {"DataType": "String", "StringValue": "${request.header.x-hub-signature-256}"},
          "event": {"DataType": "String", "StringValue": "${request.header.x-github-event}"}}

  Route:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasWebhooks
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /webhook
      Target: !Sub integrations/${Enqueue}

  Stage:
    Type: AWS::ApiGatewayV2::Stage
    Condition: HasWebhooks
    Properties:
      ApiId: !Ref Gateway
      StageName: $default
      AutoDeploy: true
      # Anyone can post here, so this bounds the bill.
      DefaultRouteSettings: {ThrottlingRateLimit: 200, ThrottlingBurstLimit: 2000}

  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasWebhooks
    Properties:
      Description: Lets tartfleet-controller take webhooks from the queue
      Roles: !If [HasControllerRole, [!Ref ControllerRole], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
            Resource: !GetAtt Queue.Arn

Outputs:
  NodeGroupLine:
    Description: For the node group in fleet.yaml.
    Value: !Sub "ec2: {region: ${AWS::Region}, auto_scaling_group: ${Group}, auto_allocate: ${AutoAllocate}}"
  ScalerPolicy:
    Description: Attach it to the role that tartfleet-scaler runs as, unless you gave ScalerRole.
    Value: !Ref ScalerPolicy
  NodeSecurityGroup:
    Description: Let it reach the controllers' gRPC port, unless you gave ControllerSecurityGroup.
    Value: !Ref NodeSecurityGroup
  FirstBootLogs:
    Description: The log group that has a stream for each instance's first boot.
    Value: !Ref FirstBootLogs
  GitHubLine:
    Condition: HasWebhooks
    Description: For the github block in fleet.yaml.
    Value: !Sub "sqs_queue_url: ${Queue}"
  WebhookUrl:
    Condition: HasWebhooks
    Description: Where GitHub is to send workflow_job events, as JSON.
    Value: !Sub ${Gateway.ApiEndpoint}/webhook
  ControllerPolicy:
    Condition: HasWebhooks
    Description: Attach it to the role that tartfleet-controller runs as, unless you gave ControllerRole.
    Value: !Ref ControllerPolicy
