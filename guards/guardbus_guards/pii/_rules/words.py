"""Words that say what a nearby number is. A trailing `*` stands for any ending.

Case and accents do not matter. Outside the Latin script a starred word may stand anywhere in a
longer one, since articles and particles attach to it.
"""

# ruff: noqa: RUF001

PHONE = """
    phone* tel tele tél tlf tfn tfno tlph telp ph phn mob cell cellphone cellular fax telefax
    telephon* telefon* telefoon* telefaan teléfono* telepon* telefòn* telefun* tālrun* mobile
    mobiles mobil mobiln* mobilt* mobiel* móvil* movel telemóvel* celular* cellulare* cel portable
    handy handyn* festnetz* rufnummer* durchwahl natel gsm msisdn landline hotline helpline
    whatsapp recapito viber sms voicemail pager callback fone fono puhelin* puh
    matkapuhelin* komórk* sími*
    kontaknommer selfoon* foon ffôn fón simu ponsel hp telepono thoại động sđt đt ekwentị waya
    ucingo тел моб телефон* мобильн* мобільн* мобилен* сотов* факс* τηλ τηλέφων* κινητό* ტელეფონ*
    հեռախոս* هاتف* جوال* موبايل* موبایل* تلفن* تليفون* فون موبائل* همراه טלפון* נייד* טל फ़ोन*
    मोबाइल* मोबाईल* दूरभाष* ফোন* মোবাইল* ਫ਼ੋਨ* ફોન* ଫୋନ* தொலைபேசி* கைபேசி* ఫోన్* ಫೋನ್* ದೂರವಾಣಿ*
    ഫോൺ* දුරකථන* ስልክ* 电话* 電話* 手机* 手機* 携帯* 传真* 傳真* 联系方式* 連絡先* 전화* 휴대폰*
    핸드폰* 연락처* โทร* มือถือ* ទូរស័ព្ទ* ໂທ* ဖုန်း*
"""

CALL = """
    answering desk notify comunic*
    call calls called calling dial dialed dialled ring text texted contact* reach reached
    reachable llam* comuniq* appel* joindre joignable anruf* ruf rufen erreich* kontakt* chiam*
    contatt* ligue ligar liga contato bel bellen bereik* zadzwoń* dzwoń* volej* zavol* hívj*
    sunați soita arayın ara ulaş* hubungi tawag* gọi piga звон* дзвон* связ* обад* καλέσ* اتصل*
    تماس* رابطہ* התקשר* संपर्क* कॉल* যোগাযোগ* 致电* 拨打* 撥打* 联系* 聯絡* 連絡* 연락* ติดต่อ*
"""

# These count only with a word from the next list, as in "our team is available at ...".
HELP = """
    available question questions inquiries enquiries queries assistance support touch message
    messages email rsvp fragen rückfragen vragen frågor preguntas consultas domande
"""

AT = "at on via to me us him them under unter au al para pelo op på pod na по на على"

CARD = """
    card cards cardn* cardholder creditcard* debitcard* cc ccn pan visa mastercard amex discover
    diners jcb maestro unionpay rupay credit debit karte karten* kreditkart* carte tarjeta* cartão
    carta kaart* kort kortn* kreditkort* kortti* luottokort* karta karty kartı kart kartu kártya*
    bankkártya* thẻ карт* κάρτα* بطاق* کارت* כרטיס* कार्ड* 卡* カード* 카드* บัตร*
"""

SSN = """
    ssn ssns ss ssan soc socialsec* itin taxpayer nss sozialversicherung* 社会安全* 社会保障*
"""

# These mean an SSN only right before the number, or with a word from the next list.
SOCIAL = "social sociale tin"

SECURITY = "security sécurité seguro seguridad segurança sicurezza insurance"

ADDRESS = """
    ip ips ipv ipaddr* addr address addresses host hostname server client gateway dns proxy peer
    inet subnet ping src dst remote nameserver router firewall ssh login connect* deployed resolv*
    device machine endpoint vpn wan lan origin* traffic requests packets attack* traced blocked
    ban banned whitelist* allowlist* blacklist* blocklist*
"""

VERSION = """
    version* versão versie wersj* sürüm* ver v rev revision release* build firmware fw driver
    kernel patch sdk assembly upgrad* downgrad* update updated bump* section* sec chapter clause
    paragraph article item step figure table rule requirement appendix oid ec abschnitt kapitel
    changelog control tag install* library macos ios android usb верси* 版本* バージョン* 버전*
"""

ID = "id ids uid uuid guid identifier* pk"

THING = """
    lottery lotto winning volume cost costs budget margin chmod correlation shipments transactions
    policy mrn npi routing aba loyalty apn authorization pn rs
    sizes shape dims dimensions seats commit sha digest draw matrix equation tariff loan specimen
    requisition drawing aktenzeichen
    rma quote contract registration certificate asset badge passcode meeting issue bug incident
    session stock vin plate flight package cheque subscription iphone
    order orders invoice* inv po sku part model serial sn imei iccid tracking shipment parcel
    waybill awb consignment ref reference ticket case claim confirmation booking reservation pnr
    receipt transaction txn tx trace span job pid batch lot product catalog* isbn issn ean upc
    gtin barcode asin doi pmid ndc patent docket permit voucher coupon code pin otp seed nonce
    hash checksum crc offset size bytes count counts total sum amount balance price revenue
    population timestamp ts epoch time created expires date dob born duration seq sequence port
    ports zip postcode postal score scores bestell* rechnung* auftrag* artikel* sendung* commande
    facture pedido factura fatura ordine fattura zamówieni* faktur* sipariş* заказ* 订单* 訂單*
    注文* 주문*
"""

# These outweigh a phone word that stands further away, but not a format that is enough by itself.
HEADING = (
    "record entry row file transfer document doc error room week prescription rx employee student"
)

ACCOUNT = """
    account acct acc sort iban bsb passport licence license ein vat tax kunde klant
    member membership nhs sin abn cpf cnpj dni nif pesel bsn cpr personnummer aadhaar siret siren
    konto* compte cuenta conta conto счет* паспорт* инн снилс 账号* 身份证* 口座* 계좌*
"""

NUMBER = (
    "number numbers num no nr nbr n nº numéro nummer numer numara* nomor номер* رقم* מספר* नंबर*"
)

OWNER = "daytime evening emergency my your his her our their mi mon meine mio meu mijn mitt mój мой"

# These stand between a cue and its number without weakening it, as the types in
# `phone=np.int64(...)` do.
FILLER = """
    is was are the a or and value home work office main primary secondary alt alternate direct
    personal business new de del di do da du es est ist é y o ou et und oder of
    np numpy int uint float str decimal integer bigint biginteger bigdecimal numberlong array tensor
"""
