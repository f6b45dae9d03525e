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
    Description: It must reach the controllers, GitHub and your registry.
    Type: AWS::EC2::Subnet::Id
  MaxInstances:
    Description: At least the group's max_hosts.
    Type: Number
    Default: 10
    MinValue: 1
  VolumeGiB:
    Description: At least the size of the AMI's volume.
    Type: Number
    Default: 500
    MinValue: 100
  VolumeInitializationRate:
    Description: MiB/s at which the AMI is copied to a new volume, for a fee. 0 leaves it to chance.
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

Conditions:
  AwsBuysHosts: !Equals [!Ref AutoAllocate, "true"]
  HasWebhooks: !Equals [!Ref Webhooks, "true"]
  LoadsLazily: !Equals [!Ref VolumeInitializationRate, "0"]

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

  # It grants nothing. Only EC2 may assume it, as anyone else could pose as any instance.
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-node
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}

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
              DeleteOnTermination: true
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            exec >>/var/log/tartfleet-first-boot.log 2>&1
            cd /Users/ec2-user
            # Tart does not work as root.
            tarter() { sudo -H -u ec2-user /usr/local/bin/tarter "$@"; }

            tarter join --controller '${Controllers}' --ec2 '${CaPin}'

            # A block comes from the snapshot when it is first read. No job should wait for that.
            if [ -d .tart/cache ]; then find .tart/cache -type f -exec cat {} + >/dev/null; fi

            echo "Waiting for the automatic login"
            waited=0
            until launchctl print "gui/$(id -u ec2-user)" >/dev/null 2>&1; do
              if ((waited >= 900)); then
                echo "ec2-user has not logged in after 15 minutes, so this Mac cannot run VMs."
                echo "Look at its screen: Setup Assistant may be waiting, or the AMI's password may have changed."
                exit 1
              fi
              sleep 5
              waited=$((waited + 5))
            done
            tarter install --yes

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

  ScalerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets tartfleet-scaler size one node group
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
              - ec2:DescribeInstances
              - ec2:DescribeInstanceStatus
              - ec2:DescribeLaunchTemplateVersions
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
    Description: Attach it to the role that tartfleet-scaler runs as.
    Value: !Ref ScalerPolicy
  NodeSecurityGroup:
    Description: Let it reach the controllers' gRPC port.
    Value: !Ref NodeSecurityGroup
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
    Description: Attach it to the role that tartfleet-controller runs as.
    Value: !Ref ControllerPolicy
