AWSTemplateFormatVersion: "2010-09-09"
Description: A KMS key for the volumes of tartfleet's nodes, which Auto Scaling may use.

Resources:
  # Volumes and snapshots are lost with their key, so it outlasts the stack.
  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: The volumes of tartfleet's nodes
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: LeaveItToIam
            Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: kms:*
            Resource: "*"
          # IAM cannot give Auto Scaling's role these rights, as nobody may change that role's policy.
          - Sid: AutoScalingEncrypts
            Effect: Allow
            Principal:
              AWS: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling
            Action: ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"]
            Resource: "*"
          - Sid: AutoScalingAttachesVolumes
            Effect: Allow
            Principal:
              AWS: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling
            Action: kms:CreateGrant
            Resource: "*"
            Condition: {Bool: {"kms:GrantIsForAWSResource": "true"}}

Outputs:
  KmsKeyId:
    Description: For the parameter of that name in stack.yaml.
    Value: !GetAtt Key.Arn
