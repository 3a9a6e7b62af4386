# paramux-worker train examples/clicks.yaml --data train.csv --eval test.csv
# for rows from make-clicks.sh. Names are the flags'; a flag overrides this file.
label: clicked
model: deepfm
dim: 8
hidden: [32, 16]
epochs: 3
batch_size: 512
